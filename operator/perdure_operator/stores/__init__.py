"""Where history is kept. Every store meets the contract in `contract.py`."""
