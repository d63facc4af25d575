add_subdirectory(jinja)
larder_library(gateway_chat OPTIMISE -O1 USES larder_base larder_checkpoint
               PRIVATE larder_gateway_jinja larder_text)
larder_embed(larder_gateway_chat templates)
