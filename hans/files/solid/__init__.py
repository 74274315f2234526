"""Solid archives: files that borrow from each other. This is the writing; `container.lenders` reads them."""
