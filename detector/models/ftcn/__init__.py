"""FTCN (Zheng et al., ICCV 2021): a 3D ResNet that sees only time, and a temporal transformer."""
