"""Time: the order and spacing of labels, their seasons, and rows for times that have no label."""
