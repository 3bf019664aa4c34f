"""LTTD (Guan et al., NeurIPS 2022): transformers on each patch's own sequence."""
