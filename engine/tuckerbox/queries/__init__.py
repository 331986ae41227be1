"""What a fitted model can be asked. Nothing here changes the model or starts a fit."""
