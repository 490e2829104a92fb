# Model Zoo networks that need more than a folder of images, and what they need.
networks:
  - names: [dncnn3, dncnn_color_blind]
    task: image denoising
    needs: >-
      It takes 321x481 pictures with Gaussian noise (sigma 15) added. Pass --model with its HAR, no preset, and an
      array of such pictures with --mean 0 --std 255.
  - names: [petrv2_repvggB0_backbone_pp_800x320]
    task: 3D object detection
    needs: >-
      It takes camera frames scaled to cover 320x800 and cropped to the bottom centre. Pass --model with its HAR, no
      preset, and an array of such frames with --mean 103.53,116.28,123.675 --std 57.375,57.12,58.395.
  - names: [petrv2_repvggB0_transformer_pp_800x320]
    task: 3D object detection
    needs: >-
      It has two inputs, the backbone's features and their position embeddings. Pass --model with its HAR, no
      preset, and an array for each as NAME=SOURCE.
  - names: [r3d_18]
    task: video classification
    needs: >-
      It takes clips of 16 normalized 112x112 frames, stacked into 48 channels. Pass --model with its HAR, no
      preset, and an array of such clips.
  - names: [stereonet]
    task: stereo depth estimation
    needs: >-
      It takes pairs of left and right 368x1232 pictures. Pass --model with its HAR, no preset, and
      input_layer1=LEFT input_layer2=RIGHT with --resize, --mean 123.675,116.28,103.53 and --std
      58.395,57.12,57.375.
  - names: [yolo_world_v2s]
    task: zero-shot object detection
    needs: >-
      It takes a letterboxed picture and 1x80x512 text embeddings. Pass --model with its HAR, --preset yolov8,
      input_layer1=IMAGES and input_layer2=EMBEDDINGS.npy.
  - names: [clip_resnet_50_text_encoder, clip_resnet_50x4_text_encoder, clip_vit_b_16_text_encoder,
            clip_vit_b_32_text_encoder, clip_vit_l_14_laion2B_text_encoder, clip_vit_l_14_text_encoder,
            siglip2_b_16_text_encoder, siglip2_b_32_256_text_encoder, siglip2_l_16_256_text_encoder,
            siglip_b_16_text_encoder, siglip_l_16_256_text_encoder,
            tinyclip_vit_39m_16_text_19m_yfcc15m_text_encoder, tinyclip_vit_40m_32_text_19m_laion400m_text_encoder,
            tinyclip_vit_61m_32_text_29m_laion400m_text_encoder, tinyclip_vit_8m_16_text_3m_yfcc15m_text_encoder]
    task: text encoding
    needs: >-
      It takes token embeddings of real sentences. Pass --model with its HAR, no preset, and an array of them.
  - names: [bert_base_uncased]
    task: text classification
    needs: >-
      It has two inputs, token embeddings and an attention mask. Pass --model with its HAR, no preset, and an array
      for each as NAME=SOURCE.
  - names: [whisper_base_5s_encoder, whisper_tiny_10s_encoder]
    task: speech recognition
    needs: >-
      It takes mel spectrograms of real speech. Pass --model with its HAR, no preset, and an array of them.
  - names: [whisper_base_5s_no_kqs_decoder, whisper_tiny_10s_no_kqs_decoder]
    task: speech recognition
    needs: >-
      It has two inputs, the encoder's output and token embeddings. Pass --model with its HAR, no preset, and an
      array for each as NAME=SOURCE.
