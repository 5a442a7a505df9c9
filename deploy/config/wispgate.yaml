# The containers' config. Saving this file reloads it; docs/reference/configuration.md has every setting.
# The root keys and the store come from docker-compose.yml, and provider keys from the .env beside that.

data_dir: ${WISPGATE_DATA_DIR:-.wispgate}

shutdown:
  delay: 3s    # long enough for the front end's health check to notice
  grace: 60s   # keep `stop_grace_period` in docker-compose.yml 15s above these two together

# The web pages that may call the gateway.
# cors_origins: [https://app.example.com]

models:
  # Put OPENAI_API_KEY in .env, uncomment these lines and run `docker compose up -d`.
  # gpt-6.2-sol:
  #   provider: openai

  # A scripted model, which needs no key or network.
  demo:
    provider: mock
    price: {input: 0, output: 0}
    script:
      - steps:
          - say: Wispgate is running. Add your models to deploy/config/wispgate.yaml.
