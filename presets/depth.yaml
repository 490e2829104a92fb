# Depth estimation.
task: depth estimation
size: 224
resize: stretch
mean: [123.675, 116.28, 103.53]
std: [58.395, 57.12, 57.375]
networks:
  - names: [depth_anything_v2_vits, depth_anything_vits]
    task: zero-shot depth estimation
  - names: [fast_depth]
    resize: fast_depth
    mean: 0
    std: 255
    zoo_folds: true
  - names: [fast_depth_nv12_fhd]
    resize: fast_depth
    mean: 0
    std: 255
    on_chip:
      - resize1 = resize(resize_shapes=[1080, 1920])
      - yuv_to_rgb1 = input_conversion(yuv_to_rgb)
      - unpack1 = input_conversion(nv12_to_hailo_yuv, emulator_support=True)
    zoo_folds: true
  - names: [scdepthv3]
    size: 256x320
    mean: 114.75
    std: 57.375
