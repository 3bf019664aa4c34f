"""`dfpipe extract`: what is missing from a store, and the workers that add it."""
