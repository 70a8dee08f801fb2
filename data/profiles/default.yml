# The recorded study: every notebook's own defaults. It needs no model, network or source data.
