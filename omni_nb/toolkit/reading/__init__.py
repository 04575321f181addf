"""Reading documents, images and recordings for the model."""
