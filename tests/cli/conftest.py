from tests.training.conftest import bench  # noqa: F401
