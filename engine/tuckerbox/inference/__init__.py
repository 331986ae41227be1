"""The pieces that every iterative fit is made of: sites, contract, update and expand."""
