# ArcFace face embedders. An aligned crop is kept whole, as InsightFace runs it; hailomz crops it again.
name: arcface
task: face recognition
size: 112
resize: stretch
mean: 127.5
std: 127.5
aligned_faces: true
zoo_resize: central_crop
networks:
  - names: [arcface_mobilefacenet, arcface_r50]
  - names: [arcface_mobilefacenet_nv12]
    on_chip:
      - yuv_to_rgb1 = input_conversion(yuv_to_rgb)
      - unpack1 = input_conversion(nv12_to_hailo_yuv, emulator_support=True)
  - names: [arcface_mobilefacenet_rgbx]
    on_chip:
      - unpack1 = input_conversion(tf_rgbx_to_hailo_rgb, emulator_support=True)
  - names: [w600k_r50]
    zoo: false
