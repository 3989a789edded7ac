"""The calls that a namespace answers, by subject. `table` lists them."""
