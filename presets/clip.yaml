# CLIP, TinyCLIP and SigLIP image encoders.
task: zero-shot classification
size: 224
resize: stretch
kernel: pillow_bicubic
mean: [122.7709383, 116.7460125, 104.0937362]
std: [68.5005327, 66.6321579, 70.323163]
networks:
  - names: [clip_resnet_50_image_encoder, clip_vit_b_16_image_encoder, clip_vit_b_32_image_encoder,
            clip_vit_l_14_laion2B_image_encoder, tinyclip_vit_39m_16_text_19m_yfcc15m_image_encoder,
            tinyclip_vit_40m_32_text_19m_laion400m_image_encoder,
            tinyclip_vit_61m_32_text_29m_laion400m_image_encoder, tinyclip_vit_8m_16_text_3m_yfcc15m_image_encoder]
  - names: [clip_resnet_50x4_image_encoder]
    size: 288
  - names: [clip_vit_l_14_336_image_encoder]
    size: 336
  - names: [siglip2_b_32_256_image_encoder, siglip_l_16_256_image_encoder]
    size: 256
    mean: 127.5
    std: 127.5
  - names: [siglip_b_16_image_encoder]
    mean: 127.5
    std: 127.5
