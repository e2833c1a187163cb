start_shop prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:8000
load http 8000 5 1 '/api/v1/query?query=up'
# The first scrape comes after 5 s.
watch 6 -p "$SERVER"
