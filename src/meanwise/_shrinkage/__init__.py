"""Many quantities at once: targets, posterior, predictive, risk and regression."""
