"""The backbones that HEAR trains. Submodule and parameter names are stored tensor keys."""
