"""A package, so that these tests share one browser and one server, and close them afterwards."""
