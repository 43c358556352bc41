"""The rows of Feast's offline stores as Arrow, with the types that they have there."""
