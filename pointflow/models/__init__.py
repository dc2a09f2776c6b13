"""The networks, as plain `nn.Module`s that take packed `Clouds`."""
