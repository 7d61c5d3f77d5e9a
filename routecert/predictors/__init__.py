"""All that the loop and the planner know of a model. Each kind of model is one predictor."""
