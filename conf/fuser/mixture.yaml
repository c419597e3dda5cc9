_target_: fusion.MixtureFusion
max_components: 4
