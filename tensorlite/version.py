__version__ = "0.2.0"


cuda = hip = None  # as `torch.version` has them
