# ViT and DeiT.
task: classification
size: 224
resize: crop
short_side: 248
mean: 127.5
std: 127.5
networks:
  - names: [deit_base, deit_small, deit_tiny, vit_base, vit_base_bn, vit_small, vit_small_bn, vit_tiny, vit_tiny_bn]
