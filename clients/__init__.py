"""The deployable ClientApp, and examples of adding fedfilter to a client of your own."""
