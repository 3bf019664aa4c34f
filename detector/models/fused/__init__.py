"""dfpipe's own model: measures of flicker beside a pretrained image encoder."""
