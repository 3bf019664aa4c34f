"""PwTF (Kim et al., ICCV 2025): a frequency branch with proposed parts, blended into a frozen FTCN."""
