"""Writers that add predictions to an input table."""
