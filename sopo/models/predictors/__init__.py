"""The Predictors: one for each way in which a model can find spans."""
