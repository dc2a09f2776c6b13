"""Raw files, Arrow shards and the batches made from them."""
