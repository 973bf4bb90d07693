"""Write Hugging Face model folders: the export of a checkpoint, a merge of models, and models of random weights."""
