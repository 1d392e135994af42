"""A package, so that its tests share one browser and one `dishstream up`, which stop after the last."""
