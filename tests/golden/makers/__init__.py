"""The parts of the generator. Each writes its files, and returns its section of the manifest."""
