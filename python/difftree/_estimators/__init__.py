"""The scikit-learn estimators. The package's top level exports the public names."""
