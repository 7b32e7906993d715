"""One module for each graph pass. Each exports `PASS`; `graph.optimizer` has their order."""
