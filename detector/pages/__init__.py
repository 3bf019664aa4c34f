"""What the report and the scan pages share: templates, style, plots and pictures."""
