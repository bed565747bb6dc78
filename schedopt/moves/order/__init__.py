"""The `order` move chooses which Func is realized first at each loop level."""
