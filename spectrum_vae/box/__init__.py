"""The box: an orthonormal basis, and for each pattern a box of coefficients in it."""
