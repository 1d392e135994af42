"""One trainer for each model part."""
