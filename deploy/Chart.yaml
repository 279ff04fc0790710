apiVersion: v2
name: queuedeck
description: A web dashboard and REST API for the batch queues of Kueue and Volcano
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [kueue, volcano, batch, dashboard]
