"""The text model for diets, allergens and open labels."""
