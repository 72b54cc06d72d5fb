"""The order of the steps: read, choose genes, scale, factorise, embed, align and place."""
