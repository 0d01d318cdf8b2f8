"""Converters from other libraries' models. The package's top level exports the public names."""
