"""The two doors, gRPC and the stream, and the one service behind them."""
