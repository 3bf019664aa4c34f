"""The commands that need both halves of dfpipe: `pipeline` to read videos, and `detector` to score them."""
