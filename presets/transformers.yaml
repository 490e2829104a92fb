# Other transformer and MLP classifiers.
task: classification
size: 224
resize: crop
kernel: bicubic_aa
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
networks:
  - names: [cas_vit_m, cas_vit_s, cas_vit_t]
    size: 384
    resize: stretch
    kernel: bicubic
    channels: bgr
    on_chip:
      - swap1 = input_conversion(bgr_to_rgb)
  - names: [davit_tiny, fastvit_sa12, nextvit_base, nextvit_small, poolformer_s12, swin_small, swin_tiny]
    short_side: 248
  - names: [efficientformer_l1, resmlp12_relu]
    short_side: 256
  - names: [levit128, levit192, levit256, levit384]
    kernel: bilinear_aa
    short_side: 256
