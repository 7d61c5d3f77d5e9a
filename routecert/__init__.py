"""RouteCert: buy inputs case by case, and certify the error rate at each pattern of inputs."""

__version__ = "0.1.0"
