"""From a source's rows to dated, checked labels."""
