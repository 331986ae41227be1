"""From a table of any format to cells. `to_cells` leads, and the other modules are its steps."""
