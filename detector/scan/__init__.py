"""Videos' clips to verdicts, with no store."""
