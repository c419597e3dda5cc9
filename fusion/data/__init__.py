"""Files in, tables of trials and samples out."""
