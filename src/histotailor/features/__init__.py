"""From pixels to features, and the store that keeps them."""
